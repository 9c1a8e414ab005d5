"""Python imports this as it starts, in each child of a front end. Any release of Python must be able to run it."""

import os
import sys

folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]

if sys.version_info >= (3, 11) and os.environ.get("EMU_PARENT") and "_emu_children" not in sys.modules:
    # The folder above, under a name of its own: this Python may have no `emu`, or another one.
    package = sys.modules["_emu_children"] = type(sys)("_emu_children")
    package.__path__ = [os.path.dirname(folder)]
    __import__("_emu_children.waiting", fromlist=["start"]).start()

# The module that this one hides takes its place. If there is none, `site` expects this very ImportError.
this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")

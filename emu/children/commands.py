"""Tells from a command whether it starts a Python that will not read our `sitecustomize`."""

import os

_DEAF_FLAGS = "IES"  # these ignore PYTHONPATH, or skip `site`
_FLAGS_WITH_A_VALUE = "WX"
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
_PYTHON_COMMANDS = ("pytest", "py.test", "torchrun")
_SEPARATORS = (";", "&", "&&", "|", "||")


def obstacle_in(arguments: list[str], startup_folder: str) -> str | None:
    """Such as "-I". It sees only the command's own words, and not into a script that the command runs."""
    words = _with_shell_text_split(arguments)
    obstacle, is_lasting = None, False
    for position, (before, word, after) in enumerate(zip(["", *words], words, [*words[1:], ""], strict=False)):
        name = os.path.basename(word)
        if word in _SEPARATORS:
            obstacle = obstacle if is_lasting else None
        elif word.startswith("PYTHONPATH="):
            is_kept = "$PYTHONPATH" in word or "${PYTHONPATH" in word or startup_folder in word
            obstacle = None if is_kept else "PYTHONPATH replaced on its command line"
            is_lasting = before == "export" or after in _SEPARATORS
        elif word == "PYTHONPATH" and before in ("unset", "-u"):
            obstacle, is_lasting = "PYTHONPATH unset on its command line", before == "unset"
        elif name == "env" and after in ("-i", "-", "--ignore-environment"):
            obstacle, is_lasting = "`env -i`", False
        elif _is_python(name):
            if found := obstacle or _deaf_flag(words[position + 1 :]):
                return found
        elif obstacle and (name in _PYTHON_COMMANDS or name.endswith(".py")):
            return obstacle
    return None


def may_launch_kernels(arguments: list[str]) -> bool:
    """Whether it runs Python. `multiprocessing` is left out: its helpers always outlive the program."""
    if any(word.startswith("from multiprocessing.") for word in arguments):
        return False
    return any(_is_python(os.path.basename(word)) for word in _with_shell_text_split(arguments))


def _is_python(name: str) -> bool:
    return name.rstrip("0123456789.t") == "python"


def _with_shell_text_split(arguments: list[str]) -> list[str]:
    for position, word in enumerate(arguments[:-2]):
        option, text = arguments[position + 1 : position + 3]
        if os.path.basename(word) in _SHELLS and option.startswith("-") and option.endswith("c"):
            import shlex

            lexer = shlex.shlex(text.replace("\n", " ; "), posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            try:
                return [*arguments[:position], *lexer]
            except ValueError:  # the shell's quoting is richer than this
                return [*arguments[:position], *text.split()]
    return arguments


def _deaf_flag(arguments: list[str]) -> str | None:
    """Python's own options end at the script, `-c` or `-m`."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word in ("-", "--"):
            break
        if word == "--check-hash-based-pycs":
            next(words, None)
        if word.startswith("--"):
            continue
        for position, letter in enumerate(word[1:], 2):
            if letter in _DEAF_FLAGS:
                return f"-{letter}"
            if letter in "cm":
                return None
            if letter in _FLAGS_WITH_A_VALUE:
                if position == len(word):
                    next(words, None)
                break
    return None

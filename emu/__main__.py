from emu.cli.main import main

main(prog_name="emu")

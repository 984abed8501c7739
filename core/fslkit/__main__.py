from fslkit.cli import main

main(prog_name="fsl")

from phasejax.cli import main

main()

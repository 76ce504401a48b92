from kernel_kiln.cli.main import main

main()

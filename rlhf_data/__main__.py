from rlhf_data.cli.main import main

main()

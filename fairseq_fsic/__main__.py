from fairseq_fsic.cli.main import main

main()

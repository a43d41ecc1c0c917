from toolmend.cli.main import main

main()

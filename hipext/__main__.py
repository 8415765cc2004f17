from hipext._cli import main

main()

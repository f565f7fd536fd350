from ptok.cli import main

main()

from sparsefuse.cli import main

main()

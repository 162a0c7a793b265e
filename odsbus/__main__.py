from odsbus._cli import main

main()

from tandem_rlvr.cli import main

if __name__ == "__main__":
    main()

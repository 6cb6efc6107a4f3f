#!/usr/bin/env python
from routerproject.cli import main

if __name__ == "__main__":
    main()

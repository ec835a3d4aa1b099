"""Times nbspec beside its peers: `python -m benchmarks [NAME...]`, from the top of the checkout.

Each benchmark checks that the answers agree, and prints Markdown tables.
"""

import sys
from importlib import import_module

names, sys.argv[1:] = sys.argv[1:], []  # a benchmark that takes arguments is run as its own module
for name in names or ["arrays", "drafts", "tables", "text", "ledger", "exports", "javascript"]:
    import_module(f"benchmarks.{name}").main()

"""The intermediate representation: types, functions as networkx graphs, and programs."""

"""The lineage graph as it is kept: its tables, their keys, and the queries over them."""

"""The one reader of SQL, for views, formulas and pull requests. Importing it loads sqlglot."""

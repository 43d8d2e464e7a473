"""The one reader of users' tables: triples, entity and relation tables, queries and files to score."""

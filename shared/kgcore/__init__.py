"""The contract between kgprep and kgtrain: the artifact format, the reader of users' tables, and errors."""

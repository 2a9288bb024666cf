"""Finding a source's files, here or in object storage, and reading records from them."""

"""The node's store of prepared examples, which spares later trials from preparing them again."""

"""Reading click logs as shops write them."""

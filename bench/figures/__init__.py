"""From raw results to the record, and from the record to the manual. Nothing here needs a GPU."""

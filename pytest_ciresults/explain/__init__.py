"""``ciresults explain``: finding the cause of a recorded failure by experiments."""

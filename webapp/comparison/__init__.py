"""Is one experiment better than another?"""

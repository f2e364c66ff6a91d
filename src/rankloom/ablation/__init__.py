"""Which embedding techniques help on this data?"""

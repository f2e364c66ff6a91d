"""What do raters say, and what does the relevance filter learn from it?"""

"""What might a searcher who has typed this much be looking for?"""

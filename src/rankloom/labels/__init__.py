"""What does a table of labels or clicks mean?"""

"""What may a program ask of an engine?"""

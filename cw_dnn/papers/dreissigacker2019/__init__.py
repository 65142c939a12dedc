"""Dreissigacker, Sharma, Messenger, Zhao & Prix, Phys. Rev. D 100, 044009 (2019)."""

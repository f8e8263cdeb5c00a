"""Which sample is distributed most like the hypothesis?"""

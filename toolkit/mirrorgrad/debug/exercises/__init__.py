"""Marking a student's adjoints. Users reach this through `mirrorgrad.exercise`.

paper      the questions as plain data, which a browser takes too
routes     what each use of a value sends back, as a matrix
mistakes   the common slips on those routes, and the hint for each
setting    from a function and its numbers to a paper
answers    from what a student typed to numbers
marking    a verdict for each answer
grades     the verdicts as a report

`answers` and `marking` have twins in JavaScript, so that a saved page needs no kernel.
"""

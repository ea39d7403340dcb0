from phasejax.core.verdict import Checks


def check_retrieval(problem, obj):
    fit = problem.fit(obj)
    return fit, Checks(misfit=fit.within(1.2, 3e-3))

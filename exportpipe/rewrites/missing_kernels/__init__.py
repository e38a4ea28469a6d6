"""Ops that a runtime has no kernel for, or a faulty one, in terms of ops that it has."""

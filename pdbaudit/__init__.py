"""Audit Puppet's exported resources: who sent what to whom, and should they have?"""

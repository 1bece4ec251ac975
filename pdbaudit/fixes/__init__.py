"""Finds a fix for each leak, proves it, and writes it as a patch. Read the modules in this order.

search      tries one change after another for each leak, and keeps the first that passes
candidates  the additions to a collector's query that are worth trying
proof       whether a change ends the leaked flows, keeps the wanted ones, and can be written
safety      the last two steps of the proof: no code is unseen, and a new audit finds no harm
advice      the fix in words, and as the `remedy` of the JSON output
own_code    moves any finding's advice to the site's own line or Hiera value
edits       the changes to a manifest's text, to the character
patch       which proven fixes can be deployed together, and their unified diff
verify      what `fix --verify` compiles with Puppet, and how it judges the result
"""

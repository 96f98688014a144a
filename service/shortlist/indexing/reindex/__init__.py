"""Builds a collection anew beside itself, while it is read and written by any number of servers.

Servers share nothing but the stores, so each step is one compare-and-swap of the collection's `Reindex`:

    preparing  The successor and the journal are made, both hidden.
    copying    The runner copies every document. Writers note in the journal what they change, and it copies that again.
    switching  Writers wait, while the runner copies the last of the journal.
    switched   Queries go to the successor. Writers wait until the old index is gone, so that a server which has not
               heard of the switch either reads what is still true, or fails and asks again.
    cancelled  The successor and the journal are being dropped.

A writer looks at the phase again after each write, and so needs no lock: see `writes`. An engine cannot refuse
a write that comes late, so each run into one starts a new successor, and takes only vectors from the earlier ones.
"""

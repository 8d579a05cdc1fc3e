# SPDX-License-Identifier: Apache-2.0
"""Rank functions that several files run. Those that try in vain return the error."""

from .binding import Client, error_of
from .faults import check_sum


def sum_once(rank):
    check_sum(rank.group)


def create_token(rank):
    return rank.client.create_token()


def connect_in_vain(rank):
    return error_of(Client)


def join_in_vain(rank):
    return error_of(rank.client.join)


def join_elsewhere_in_vain(rank, rendezvous):
    """As the second of two ranks, whose first never comes."""
    return error_of(rank.client.join, rank=1, size=2, rendezvous=rendezvous)

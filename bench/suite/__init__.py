# SPDX-License-Identifier: Apache-2.0
"""`make bench`: sml beside Gloo and Open MPI."""

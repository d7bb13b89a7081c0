/* SPDX-License-Identifier: BSD-2-Clause */
/* Stand-ins for KNEM, which few hosts have. Call these before opening a node. */
#ifndef API_MOCK_KNEM_H
#define API_MOCK_KNEM_H

/* Runs a test of direct RMA between two ranks, with a KNEM that works. */
void with_mock_knem(void (*test)(void));
/* Gives the provider a KNEM whose copies fail, and do not say how much they have stored. */
void use_failing_knem(void);

#endif

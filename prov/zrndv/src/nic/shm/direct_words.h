/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared words by which two local processes agree on direct reads and writes (direct.c) and on
 * recalls (hold.c). Each end of a link owns one set. They are part of the wire format.
 */
#ifndef ZRNDV_NIC_SHM_DIRECT_WORDS_H
#define ZRNDV_NIC_SHM_DIRECT_WORDS_H

#include <stdatomic.h>

#include "base/base.h"

/* One side writes each line, and the other seldom finds it changed or seldom looks. */
struct zrndv_direct_words {
	/* Written by the peer: its operation on our regions, and its reading of our frames. */
	_Alignas(2 * ZRNDV_LINE) _Atomic uint64_t claim;
	_Atomic uint64_t hold;

	/* Written by the owner. */
	_Alignas(ZRNDV_LINE) _Atomic uint32_t access; /* as given to zrndv_nic_ops.publish */
	_Atomic uint32_t recalling;
	_Atomic uint64_t table, received; /* the addresses that were given with it */
	_Atomic uint64_t generation;	  /* changes when a region leaves the table */
	_Atomic uint64_t unpins;	  /* changes when a KNEM cookie ends */
};

_Static_assert(sizeof(struct zrndv_direct_words) == 128, "part of the wire format");

#endif

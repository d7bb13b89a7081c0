/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Handing out access words (access.c). A word that the peer may claim has to be in the ring, which
 * the peer can write. Any other of a cold link is in its lane, so that the ring needs no page.
 */
#include "nic/shm/state.h"

int zrndv_word_alloc(struct zrndv_shm_link *link, bool claimed)
{
	bool cold = link->ring_state != ZRNDV_RING_IN_USE;

	if (cold && !claimed && ~link->lane_words_used) {
		int bit = __builtin_ctz(~link->lane_words_used);

		link->lane_words_used |= UINT32_C(1) << bit;
		return ZRNDV_ACCESS_WORDS + bit;
	}
	if (cold && zrndv_memfd_back_mapped(link->tx->access, sizeof(link->tx->access)))
		return -FI_ENOMEM;
	for (size_t i = 0; i < ZRNDV_COUNT(link->access_used); i++) {
		if (~link->access_used[i]) {
			int bit = __builtin_ctzll(~link->access_used[i]);

			link->access_used[i] |= UINT64_C(1) << bit;
			return (int)i * 64 + bit;
		}
	}
	return -FI_ENOSPC;
}

void zrndv_word_drop_ring(struct zrndv_shm_link *link)
{
	if (link->ring_state != ZRNDV_RING_UNUSED)
		return;
	for (size_t i = 0; i < ZRNDV_COUNT(link->access_used); i++)
		if (link->access_used[i])
			return;
	madvise(link->tx, sizeof(struct zrndv_ring_file), MADV_REMOVE);
}

void zrndv_word_free(struct zrndv_shm_link *link, uint32_t word)
{
	if (word >= ZRNDV_ACCESS_WORDS) {
		link->lane_words_used &= ~(UINT32_C(1) << (word - ZRNDV_ACCESS_WORDS));
		return;
	}
	assert(link->access_used[word / 64] & UINT64_C(1) << word % 64);
	link->access_used[word / 64] &= ~(UINT64_C(1) << word % 64);
	zrndv_word_drop_ring(link);
}

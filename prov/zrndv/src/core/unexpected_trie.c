/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A crit-bit trie over the unexpected queue, for searches with arbitrary ignore masks.
 *
 * Each leaf is a message. Each inner node tests one bit of the key, the first in which the messages
 * under it differ, and records the oldest of those messages. With 3-bit tags, tested from the top:
 *
 *	                 bit 2 (oldest m0)
 *	              0 /                 \ 1
 *	      bit 0 (oldest m1)           m0: 110
 *	    0 /              \ 1
 *	  m2: 010           m1: 011
 *
 * A search follows one branch at a bit that it cares about. At a bit that it ignores it may have to
 * try both, the one with the older message first, and it skips any subtree whose oldest message is
 * newer than the best match so far. Above, a search for *11 tries m0 and then finds m1.
 *
 * An ignored bit near the root doubles the work, while one near the leaves costs little. So the
 * order in which bits are tested, their `rank`, is learnt: slow searches are charged to the bits
 * that they ignored, and from time to time the trie is rebuilt with the costliest bits last.
 */
#include "core/unexpected_trie.h"

/*
 * A key has the tag in bits 0 to 63 and the source in bits 64 to 127. Messages may agree in both,
 * so the slot number serves as bits 128 to 159, which are always tested last.
 */
typedef unsigned __int128 trie_key;

enum { TAG_BITS = 64, KEY_BITS = 128, SLOT_BITS = 32, ALL_BITS = KEY_BITS + SLOT_BITS };
/* A search of more steps than this counts as slow. An insertion costs about as many. */
enum { USUAL_STEPS = 64 };

/*
 * Inserting a message adds one inner node, which is stored at `node[slot]`. So nodes need no
 * allocator, and a reference (`ref`) to either is a number: 2 * slot + 1 for the leaf, and 2 * slot
 * for the node. A node may outlive its message, since slots are not reused while the trie exists.
 */
#define NONE UINT32_MAX

struct trie_node {
	uint32_t child[2]; /* references, for a 0 and for a 1 in `bit` */
	uint32_t oldest;   /* the lowest slot of any message under this node */
	uint8_t bit;
};

struct zrndv_unexpected_trie {
	uint32_t root;		 /* a reference, or NONE */
	uint32_t indexed_end;	 /* the messages in the slots below this one are in the trie */
	uint64_t slow_steps;	 /* the steps of slow searches since the trie was built */
	uint64_t cost[KEY_BITS]; /* the steps of the slow searches that ignored each bit */
	uint8_t rank[ALL_BITS];	 /* bits of a lower rank are tested nearer to the root */
	struct trie_node node[];
};

_Static_assert(sizeof(struct trie_node) == ZRNDV_UNEXPECTED_TRIE_BYTES_PER_SLOT,
	       "the stated cost of a slot");

static trie_key key_of(const struct zrndv_vc *vc, uint64_t tag)
{
	return (trie_key)(vc ? (uintptr_t)vc->peer.canonical : 0) << TAG_BITS | tag;
}

static trie_key key_at(const struct zrndv_unexpected_queue *queue, uint32_t slot)
{
	return key_of(queue->slot[slot]->vc, queue->slot[slot]->tag);
}

static bool bit_of(trie_key key, uint32_t slot, unsigned int bit)
{
	return (bit < KEY_BITS ? (uint32_t)(key >> bit) : slot >> (bit - KEY_BITS)) & 1;
}

static bool is_leaf(uint32_t ref)
{
	return ref & 1;
}

static uint32_t oldest_under(const struct zrndv_unexpected_trie *trie, uint32_t ref)
{
	return is_leaf(ref) ? ref / 2 : trie->node[ref / 2].oldest;
}

/* Among the bits that are set in `bits`, which is not 0, the one of the lowest rank. */
static unsigned int first_bit(const struct zrndv_unexpected_trie *trie, trie_key bits)
{
	unsigned int first = ALL_BITS - 1;

	for (unsigned int base = 0; base < KEY_BITS; base += TAG_BITS) {
		for (uint64_t word = (uint64_t)(bits >> base); word; word &= word - 1) {
			unsigned int bit = base + (unsigned int)__builtin_ctzll(word);

			first = trie->rank[bit] < trie->rank[first] ? bit : first;
		}
	}
	return first;
}

/* The message is newer than all that are in the trie, so no existing node's `oldest` changes. */
static void trie_insert(struct zrndv_unexpected_queue *queue, uint32_t slot)
{
	struct zrndv_unexpected_trie *trie = queue->trie;
	struct trie_node *node_added = &trie->node[slot];
	trie_key key = key_at(queue, slot), differ;
	uint32_t nearest = trie->root, *link = &trie->root;

	if (nearest == NONE) {
		trie->root = 2 * slot + 1;
		return;
	}
	/* The key leads to the most similar message. The new node tests where the two differ. */
	for (; !is_leaf(nearest); queue->steps++)
		nearest = trie->node[nearest / 2]
				  .child[bit_of(key, slot, trie->node[nearest / 2].bit)];
	differ = key ^ key_at(queue, nearest / 2);
	node_added->bit =
		(uint8_t)(differ ? first_bit(trie, differ) :
				   ALL_BITS - 1U - (unsigned int)__builtin_clz(slot ^ nearest / 2));
	/* Descend again, to where a node for that bit belongs in the order of ranks. */
	while (!is_leaf(*link) &&
	       trie->rank[trie->node[*link / 2].bit] < trie->rank[node_added->bit])
		link = &trie->node[*link / 2].child[bit_of(key, slot, trie->node[*link / 2].bit)];
	node_added->oldest = oldest_under(trie, *link);
	node_added->child[bit_of(key, slot, node_added->bit)] = 2 * slot + 1;
	node_added->child[!bit_of(key, slot, node_added->bit)] = *link;
	*link = 2 * slot;
}

void zrndv_unexpected_trie_remove(struct zrndv_unexpected_queue *queue, uint32_t slot)
{
	struct zrndv_unexpected_trie *trie = queue->trie;
	uint32_t *path[ALL_BITS], *link = &trie->root;
	trie_key key = key_at(queue, slot);
	const struct trie_node *parent;
	size_t depth = 0;

	if (slot >= trie->indexed_end)
		return;
	while (!is_leaf(*link)) {
		path[depth++] = link;
		link = &trie->node[*link / 2].child[bit_of(key, slot, trie->node[*link / 2].bit)];
	}
	assert(*link == 2 * slot + 1);
	if (!depth--) {
		trie->root = NONE;
		return;
	}
	/* The leaf's sibling replaces their parent. Each node above may have lost its oldest. */
	parent = &trie->node[*path[depth] / 2];
	*path[depth] = parent->child[link == &parent->child[0]];
	while (depth--) {
		struct trie_node *node = &trie->node[*path[depth] / 2];

		node->oldest = (uint32_t)zrndv_min(oldest_under(trie, node->child[0]),
						   oldest_under(trie, node->child[1]));
	}
}

/* The slot of the oldest message whose key agrees with `key` in the `significant` bits, or NONE. */
static uint32_t trie_search(struct zrndv_unexpected_queue *queue, trie_key key,
			    trie_key significant)
{
	const struct zrndv_unexpected_trie *trie = queue->trie;
	uint32_t stack[ALL_BITS + 1], best = NONE;
	size_t depth = 0;

	assert(trie->root != NONE);
	for (stack[depth++] = trie->root; depth; queue->steps++) {
		uint32_t ref = stack[--depth], oldest = oldest_under(trie, ref);
		const struct trie_node *node = &trie->node[ref / 2];
		trie_key differ;

		if (oldest >= best)
			continue;
		if (!is_leaf(ref) && bit_of(significant, 0, node->bit)) {
			stack[depth++] = node->child[bit_of(key, 0, node->bit)];
			continue;
		}
		/*
		 * This is a leaf, or a node for an ignored bit. If its oldest message matches,
		 * nothing under it can be better. If that differs in a bit that ranks before the
		 * node's own, so do all the others, since they agree in those bits. Otherwise try
		 * both children, the one with the oldest message first.
		 */
		differ = (key ^ key_at(queue, oldest)) & significant;
		if (!differ) {
			best = oldest;
		} else if (!is_leaf(ref) &&
			   trie->rank[first_bit(trie, differ)] > trie->rank[node->bit]) {
			bool older = oldest_under(trie, node->child[1]) == oldest;

			stack[depth++] = node->child[!older];
			stack[depth++] = node->child[older];
		}
	}
	return best;
}

/* Adds `steps` to the cost of every bit that a search ignored. */
static void charge_ignored_bits(struct zrndv_unexpected_trie *trie, trie_key significant,
				uint64_t steps)
{
	for (unsigned int bit = 0; bit < KEY_BITS; bit++)
		trie->cost[bit] += bit_of(significant, 0, bit) ? 0 : steps;
}

/*
 * Empties the trie, and ranks the bits by cost: the cheapest first, and among equals the highest.
 */
static void trie_reset(struct zrndv_unexpected_queue *queue)
{
	struct zrndv_unexpected_trie *trie = queue->trie;

	for (unsigned int bit = 0; bit < KEY_BITS; bit++) {
		trie->rank[bit] = 0;
		for (unsigned int other = 0; other < KEY_BITS; other++)
			trie->rank[bit] += trie->cost[other] < trie->cost[bit] ||
					   (trie->cost[other] == trie->cost[bit] && other > bit);
	}
	for (unsigned int bit = KEY_BITS; bit < ALL_BITS; bit++)
		trie->rank[bit] = (uint8_t)(KEY_BITS + ALL_BITS - 1 - bit);
	trie->root = NONE;
	trie->indexed_end = queue->first;
	trie->slow_steps = 0;
}

/* False if there is no memory for the trie. */
bool zrndv_unexpected_trie_find(struct zrndv_unexpected_queue *queue, const struct zrndv_vc *wanted,
				uint64_t tag, uint64_t ignore, struct zrndv_unexpected **found)
{
	trie_key significant = (trie_key)(wanted ? UINT64_MAX : 0) << TAG_BITS | ~ignore;
	struct zrndv_unexpected_trie *trie = queue->trie;
	uint64_t steps;
	uint32_t slot;

	if (!trie) {
		trie = queue->trie =
			calloc(1, sizeof(*trie) + queue->capacity * sizeof(*trie->node));
		if (!trie)
			return false;
		/* This is the only search so far, so rank the bits that it ignores last. */
		charge_ignored_bits(trie, significant, 1);
		trie_reset(queue);
	} else if (trie->slow_steps > USUAL_STEPS * (queue->live + KEY_BITS)) {
		/* Slow searches have now cost as much as rebuilding with better ranks will. */
		trie_reset(queue);
	}
	for (; trie->indexed_end < queue->used; trie->indexed_end++)
		if (queue->slot[trie->indexed_end])
			trie_insert(queue, trie->indexed_end);

	steps = queue->steps;
	slot = trie_search(queue, key_of(wanted, tag), significant);
	steps = queue->steps - steps;
	if (steps > USUAL_STEPS) {
		trie->slow_steps += steps;
		charge_ignored_bits(trie, significant, steps);
	}
	*found = slot == NONE ? NULL : queue->slot[slot];
	return true;
}

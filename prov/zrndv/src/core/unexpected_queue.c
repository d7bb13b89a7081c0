/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The queue of unexpected messages. There may be millions, so each costs a slot in an array
 * and a few bytes in each index. The first classes to need an index get a hash table each, where
 * a message that leaves is unchained when a search next meets it. All others share one trie.
 *
 * A slot costs 8 bytes, 8 more in the first hash table, 5 in each other one, and 16 in the trie.
 * The array shrinks whenever a search finds more than two slots for each message.
 */
#include "core/match.h"

enum { SCAN_MAX = 16, SLOTS_MIN = 64, SLOTS_SPARE = 256, SLOTS_MAX = 1 << 30, LATER_LOAD = 4 };

/*
 * The trie is a crit-bit tree. A key is the tag, then the source, then the slot number, which
 * makes it unique. A search takes both branches at a bit that it ignores, so the bits that
 * searches ignore are tested last. Each node knows its oldest message, where a search can stop.
 */
typedef unsigned __int128 trie_key;

enum { TAG_BITS = 64, KEY_BITS = 128, SLOT_BITS = 32, ALL_BITS = KEY_BITS + SLOT_BITS };
/* A search of more steps than this is slow, and putting a message in costs about as many. */
enum { USUAL_STEPS = 64 };

/* A reference is twice a slot's number, plus 1 for its message or 0 for the node made with it. */
#define NONE UINT32_MAX

struct trie_node {
	uint32_t child[2];
	uint32_t oldest; /* a slot */
	uint8_t bit;
};

struct zrndv_unexpected_queue_trie {
	uint32_t root;
	uint32_t covers;	 /* the slots below this */
	uint64_t waste;		 /* the steps of slow searches since it was built */
	uint64_t cost[KEY_BITS]; /* the steps of the slow searches that ignored each bit */
	uint8_t rank[ALL_BITS];	 /* bits of a lower rank are tested nearer to the root */
	struct trie_node node[];
};

_Static_assert(2 * (sizeof(void *) + sizeof(struct trie_node) + 8 +
		    (ZRNDV_UNEXPECTED_QUEUE_INDEXES - 1) * (size_t)(4 + 4 / LATER_LOAD)) <=
		       ZRNDV_UNEXPECTED_QUEUE_BYTES_PER_MESSAGE,
	       "the stated cost of a message");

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

static uint32_t oldest_under(const struct zrndv_unexpected_queue_trie *trie, uint32_t ref)
{
	return is_leaf(ref) ? ref / 2 : trie->node[ref / 2].oldest;
}

/* Of these bits, of which there is at least one, the one that the trie tests first. */
static unsigned int first_bit(const struct zrndv_unexpected_queue_trie *trie, trie_key bits)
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

/* The message is newer than all in the trie, so no node's oldest changes. */
static void trie_insert(struct zrndv_unexpected_queue *queue, uint32_t slot)
{
	struct zrndv_unexpected_queue_trie *trie = queue->trie;
	struct trie_node *made = &trie->node[slot];
	trie_key key = key_at(queue, slot), differ;
	uint32_t near = trie->root, *link = &trie->root;

	if (near == NONE) {
		trie->root = 2 * slot + 1;
		return;
	}
	for (; !is_leaf(near); queue->steps++)
		near = trie->node[near / 2].child[bit_of(key, slot, trie->node[near / 2].bit)];
	differ = key ^ key_at(queue, near / 2);
	made->bit =
		(uint8_t)(differ ? first_bit(trie, differ) :
				   ALL_BITS - 1U - (unsigned int)__builtin_clz(slot ^ near / 2));
	while (!is_leaf(*link) && trie->rank[trie->node[*link / 2].bit] < trie->rank[made->bit])
		link = &trie->node[*link / 2].child[bit_of(key, slot, trie->node[*link / 2].bit)];
	made->oldest = oldest_under(trie, *link);
	made->child[bit_of(key, slot, made->bit)] = 2 * slot + 1;
	made->child[!bit_of(key, slot, made->bit)] = *link;
	*link = 2 * slot;
}

static void trie_remove(struct zrndv_unexpected_queue *queue, uint32_t slot)
{
	struct zrndv_unexpected_queue_trie *trie = queue->trie;
	uint32_t *path[ALL_BITS], *link = &trie->root;
	trie_key key = key_at(queue, slot);
	const struct trie_node *parent;
	size_t depth = 0;

	while (!is_leaf(*link)) {
		path[depth++] = link;
		link = &trie->node[*link / 2].child[bit_of(key, slot, trie->node[*link / 2].bit)];
	}
	if (!depth--) {
		trie->root = NONE;
		return;
	}
	parent = &trie->node[*path[depth] / 2];
	*path[depth] = parent->child[link == &parent->child[0]];
	while (depth--) {
		struct trie_node *node = &trie->node[*path[depth] / 2];

		node->oldest = (uint32_t)zrndv_min(oldest_under(trie, node->child[0]),
						   oldest_under(trie, node->child[1]));
	}
}

/* The slot of the oldest message whose key agrees with `key` in the bits of `cared`, or NONE. */
static uint32_t trie_search(struct zrndv_unexpected_queue *queue, trie_key key, trie_key cared)
{
	const struct zrndv_unexpected_queue_trie *trie = queue->trie;
	uint32_t stack[ALL_BITS + 1], best = NONE;
	size_t depth = 0;

	for (stack[depth++] = trie->root; depth; queue->steps++) {
		uint32_t ref = stack[--depth], oldest = oldest_under(trie, ref);
		const struct trie_node *node = &trie->node[ref / 2];
		trie_key differ;

		if (oldest >= best)
			continue;
		if (!is_leaf(ref) && bit_of(cared, 0, node->bit)) {
			stack[depth++] = node->child[bit_of(key, 0, node->bit)];
			continue;
		}
		/* All the keys under a node agree in the bits that rank before its own. */
		differ = (key ^ key_at(queue, oldest)) & cared;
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

static void trie_blame(struct zrndv_unexpected_queue_trie *trie, trie_key cared, uint64_t steps)
{
	for (unsigned int bit = 0; bit < KEY_BITS; bit++)
		trie->cost[bit] += bit_of(cared, 0, bit) ? 0 : steps;
}

/* Empties the trie, and ranks the bits by what ignoring them has cost; high bits first if equal. */
static void trie_reset(struct zrndv_unexpected_queue *queue)
{
	struct zrndv_unexpected_queue_trie *trie = queue->trie;

	for (unsigned int bit = 0; bit < KEY_BITS; bit++) {
		trie->rank[bit] = 0;
		for (unsigned int other = 0; other < KEY_BITS; other++)
			trie->rank[bit] += trie->cost[other] < trie->cost[bit] ||
					   (trie->cost[other] == trie->cost[bit] && other > bit);
	}
	for (unsigned int bit = KEY_BITS; bit < ALL_BITS; bit++)
		trie->rank[bit] = (uint8_t)(KEY_BITS + ALL_BITS - 1 - bit);
	trie->root = NONE;
	trie->covers = queue->first;
	trie->waste = 0;
}

/* False if there is no memory for the trie. */
static bool trie_find(struct zrndv_unexpected_queue *queue, const struct zrndv_vc *wanted,
		      uint64_t tag, uint64_t ignore, struct zrndv_unexpected **found)
{
	trie_key cared = (trie_key)(wanted ? UINT64_MAX : 0) << TAG_BITS | ~ignore;
	struct zrndv_unexpected_queue_trie *trie = queue->trie;
	uint64_t steps;
	uint32_t slot;

	if (!trie) {
		trie = queue->trie =
			calloc(1, sizeof(*trie) + queue->capacity * sizeof(*trie->node));
		if (!trie)
			return false;
		trie_blame(trie, cared, 1);
		trie_reset(queue);
	} else if (trie->waste > USUAL_STEPS * (queue->live + KEY_BITS)) {
		/* Slow searches have now cost as much as building it again in a better order. */
		trie_reset(queue);
	}
	for (; trie->covers < queue->used; trie->covers++)
		if (queue->slot[trie->covers])
			trie_insert(queue, trie->covers);

	steps = queue->steps;
	slot = trie_search(queue, key_of(wanted, tag), cared);
	steps = queue->steps - steps;
	if (steps > USUAL_STEPS) {
		trie->waste += steps;
		trie_blame(trie, cared, steps);
	}
	*found = slot == NONE ? NULL : queue->slot[slot];
	return true;
}

void zrndv_unexpected_queue_drop_indexes(struct zrndv_unexpected_queue *queue)
{
	while (queue->indexes_made)
		free(queue->index[--queue->indexes_made].last);
	if (zrndv_unlikely(queue->trie)) {
		free(queue->trie);
		queue->trie = NULL;
	}
}

void zrndv_unexpected_queue_free(struct zrndv_unexpected_queue *queue)
{
	zrndv_unexpected_queue_drop_indexes(queue);
	free(queue->slot);
	queue->slot = NULL;
	queue->capacity = 0;
}

static void close_gaps(struct zrndv_unexpected_queue *queue)
{
	uint32_t used = 0;

	for (uint32_t i = queue->first; i < queue->used; i++) {
		if (queue->slot[i]) {
			queue->slot[i]->slot = used;
			queue->slot[used++] = queue->slot[i];
		}
	}
	queue->first = 0;
	queue->used = used;
}

/* Leaves room for a third more messages. Without memory, the array keeps its size. */
static void resize(struct zrndv_unexpected_queue *queue)
{
	size_t capacity = zrndv_min(queue->live + queue->live / 3 + SLOTS_MIN, SLOTS_MAX);
	struct zrndv_unexpected **slot;

	zrndv_unexpected_queue_drop_indexes(queue);
	if (queue->live < queue->used)
		close_gaps(queue);
	slot = reallocarray(queue->slot, capacity, sizeof(struct zrndv_unexpected *));
	if (slot)
		queue->slot = slot;
	if (slot || capacity < queue->capacity)
		queue->capacity = (uint32_t)capacity;
}

int zrndv_unexpected_queue_add(struct zrndv_unexpected_queue *queue,
			       struct zrndv_unexpected *message)
{
	if (queue->used == queue->capacity)
		resize(queue);
	if (queue->used == queue->capacity)
		return -FI_ENOMEM;
	message->slot = queue->used++;
	queue->slot[message->slot] = message;
	queue->live++;
	return 0;
}

void zrndv_unexpected_queue_remove(struct zrndv_unexpected_queue *queue,
				   struct zrndv_unexpected *message)
{
	if (zrndv_unlikely(queue->trie) && message->slot < queue->trie->covers)
		trie_remove(queue, message->slot);
	queue->slot[message->slot] = NULL;
	if (--queue->live) {
		while (!queue->slot[queue->first])
			queue->first++;
		return;
	}
	queue->first = queue->used = 0;
	if (queue->capacity > SLOTS_SPARE)
		zrndv_unexpected_queue_free(queue);
	else
		zrndv_unexpected_queue_drop_indexes(queue);
}

static uint32_t *chain_for(struct zrndv_unexpected_queue_index *index, const struct zrndv_vc *vc,
			   uint64_t tag)
{
	size_t hash = zrndv_match_hash(index->ignore, index->directed ? vc : NULL, tag);

	return &index->last[(uint64_t)hash * index->chains >> 32];
}

/* NULL if other classes have all the hash tables, or memory is short. */
static struct zrndv_unexpected_queue_index *index_for(struct zrndv_unexpected_queue *queue,
						      uint64_t ignore, bool directed)
{
	uint32_t chains = queue->capacity / (queue->indexes_made ? LATER_LOAD : 1), *last;
	struct zrndv_unexpected_queue_index *index = queue->index;

	for (; index < queue->index + queue->indexes_made; index++)
		if (index->ignore == ignore && index->directed == directed)
			return index;
	if (queue->indexes_made == ZRNDV_UNEXPECTED_QUEUE_INDEXES)
		return NULL;
	last = calloc((size_t)chains + queue->capacity + 1, sizeof(uint32_t));
	if (!last)
		return NULL;
	*index = (struct zrndv_unexpected_queue_index){ ignore, directed, queue->first,
							chains, last,	  last + chains };
	queue->indexes_made++;
	return index;
}

static void update_index(struct zrndv_unexpected_queue *queue,
			 struct zrndv_unexpected_queue_index *index)
{
	queue->steps += queue->used - index->covers;
	while (index->covers < queue->used) {
		const struct zrndv_unexpected *message = queue->slot[index->covers];
		uint32_t number = ++index->covers, *last;

		if (!message)
			continue;
		last = chain_for(index, message->vc, message->tag);
		index->next[number] = *last ? index->next[*last] : number;
		if (*last)
			index->next[*last] = number;
		*last = number;
	}
}

static struct zrndv_unexpected *look_up(struct zrndv_unexpected_queue *queue,
					struct zrndv_unexpected_queue_index *index,
					const struct zrndv_vc *wanted, uint64_t tag)
{
	uint32_t *last = chain_for(index, wanted, tag);
	uint32_t before = *last;

	for (bool more = before; more; queue->steps++) {
		uint32_t number = index->next[before];
		struct zrndv_unexpected *message = queue->slot[number - 1];

		more = number != *last;
		if (!message) {
			index->next[before] = index->next[number];
			if (!more)
				*last = before == number ? 0 : before;
		} else if (zrndv_matches(wanted, tag, index->ignore, message->vc, message->tag)) {
			return message;
		} else {
			before = number;
		}
	}
	return NULL;
}

/* False if there is no memory for an index. */
static bool find_by_index(struct zrndv_unexpected_queue *queue, const struct zrndv_vc *wanted,
			  uint64_t tag, uint64_t ignore, struct zrndv_unexpected **found)
{
	struct zrndv_unexpected_queue_index *index = index_for(queue, ignore, wanted);

	if (!index)
		return trie_find(queue, wanted, tag, ignore, found);
	update_index(queue, index);
	*found = look_up(queue, index, wanted, tag);
	return true;
}

struct zrndv_unexpected *zrndv_unexpected_queue_find(struct zrndv_unexpected_queue *queue,
						     const struct zrndv_vc *wanted, uint64_t tag,
						     uint64_t ignore)
{
	if (zrndv_unlikely(queue->capacity > 2 * queue->live + SLOTS_SPARE))
		resize(queue);
	for (uint32_t i = queue->first; i < queue->used; i++, queue->steps++) {
		struct zrndv_unexpected *message = queue->slot[i];

		if (message && zrndv_matches(wanted, tag, ignore, message->vc, message->tag))
			return message;
		if (i == queue->first && queue->used - i > SCAN_MAX &&
		    find_by_index(queue, wanted, tag, ignore, &message))
			return message;
	}
	return NULL;
}

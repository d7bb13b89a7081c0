/* SPDX-License-Identifier: BSD-2-Clause */
/* A transfer's registrations, and the encoding of remote keys in an RTS or a CTS. */
#include "proto/rkey.h"

static size_t padded(size_t len)
{
	return (len + 7) & ~(size_t)7;
}

/* The region that holds the i-th iovec, or NULL. */
static struct zrndv_region *region_of(const struct zrndv_transfer *transfer, size_t i)
{
	const struct zrndv_request *request = transfer->request;

	if (request->kind == ZRNDV_REQUEST_TARGET)
		return request->target.region[i];
	if (!request->buffer.desc[i])
		return NULL;
	return zrndv_regions_holding(&transfer->vc->worker->domain->regions,
				     request->buffer.desc[i], &request->buffer.iov[i]);
}

static void add_rkey(struct zrndv_outgoing *out, size_t rail, const struct zrndv_link *link,
		     const struct zrndv_rkey *rkey)
{
	struct zrndv_wire_rkey prefix = { (uint8_t)rail, (uint8_t)link->transport,
					  (uint16_t)rkey->len, 0 };

	/* The first always fits. A rail whose rkey does not is simply not used by the peer. */
	if (out->len + sizeof(prefix) + padded(rkey->len) > sizeof(out->wire))
		return;
	memcpy(mempcpy(out->wire.bytes + out->len, &prefix, sizeof(prefix)), rkey->bytes,
	       padded(rkey->len));
	out->len += sizeof(prefix) + padded(rkey->len);
}

/*
 * A link's `can_get` and `can_put` say what we can do. They stand for the peer's abilities too,
 * which we do not know but which are nearly always the same.
 */
static bool serves(const struct zrndv_link *link, unsigned int access)
{
	if (access & (ZRNDV_LOCAL_GETS | ZRNDV_PEER_GETS) && !link->can_get)
		return false;
	return link->can_put || access & ZRNDV_PEER_GETS ||
	       !(access & (ZRNDV_LOCAL_PUTS | ZRNDV_PEER_PUTS));
}

bool zrndv_rkey_register(struct zrndv_transfer *transfer, unsigned int access,
			 struct zrndv_outgoing *out)
{
	struct zrndv_span span = zrndv_transfer_span(transfer, 0, transfer->wanted);

	assert(!zrndv_rkey_is_registered(transfer));
	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++) {
		struct zrndv_link *link = zrndv_peer_rail(&transfer->vc->peer, rail);
		struct zrndv_registration *registration =
			link && serves(link, access) ?
				zrndv_transfer_new_registration(transfer, rail, access) :
				NULL;

		if (!registration)
			continue;

		struct zrndv_rkey rkey = { 0 };

		registration->memh = (struct zrndv_memh){ .for_target = transfer->request->kind ==
									ZRNDV_REQUEST_TARGET };
		for (size_t i = 0; i < span.count; i++) {
			struct zrndv_region *region = region_of(transfer, i);

			registration->memh.regions[i] = region ? &region->for_nics : NULL;
		}
		if (link->ops->mem_reg(link, &span, access, &registration->memh, &rkey))
			continue;
		registration->link = link;
		if (access & (ZRNDV_PEER_GETS | ZRNDV_PEER_PUTS))
			add_rkey(out, rail, link, &rkey);
	}
	return zrndv_rkey_is_registered(transfer);
}

bool zrndv_rkey_is_registered(const struct zrndv_transfer *transfer)
{
	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++)
		if (zrndv_transfer_registration(transfer, rail))
			return true;
	return false;
}

bool zrndv_rkeys_are_valid(const struct zrndv_frame *frame)
{
	struct zrndv_wire_rkey prefix;
	size_t at = frame->rkeys_at;

	/* A header is whole words, so wherever it goes on there is room for a prefix. */
	for (; at < frame->header_len; at += sizeof(prefix) + padded(prefix.len)) {
		memcpy(&prefix, frame->wire.bytes + at, sizeof(prefix));
		if (prefix.len > ZRNDV_RKEY_MAX || prefix.zero)
			return false;
	}
	return at == frame->header_len;
}

void zrndv_rkeys_keep(struct zrndv_transfer *transfer, const struct zrndv_frame *frame)
{
	size_t len = frame->header_len - frame->rkeys_at;

	if (!len || transfer->rkeys)
		return;
	transfer->rkeys = malloc(len);
	if (!transfer->rkeys)
		return;
	memcpy(transfer->rkeys, frame->wire.bytes + frame->rkeys_at, len);
	transfer->rkeys_len = len;
}

bool zrndv_rkey_find(const struct zrndv_transfer *transfer, size_t rail,
		     const struct zrndv_link *link, struct zrndv_rkey *rkey)
{
	const char *rkeys = transfer->rkeys;
	struct zrndv_wire_rkey prefix;

	for (size_t at = 0; at < transfer->rkeys_len; at += sizeof(prefix) + padded(prefix.len)) {
		memcpy(&prefix, rkeys + at, sizeof(prefix));
		/* The two directions of a connection move to verbs at different moments. */
		if (prefix.rail != rail || prefix.transport != link->transport)
			continue;
		if (rkey) {
			*rkey = (struct zrndv_rkey){ .len = prefix.len };
			memcpy(rkey->bytes, rkeys + at + sizeof(prefix), prefix.len);
		}
		return true;
	}
	return false;
}

bool zrndv_rkey_reaches_peer(const struct zrndv_transfer *transfer, enum zrndv_segment_kind by)
{
	for (size_t rail = 0; rail < ZRNDV_RAILS_MAX; rail++) {
		const struct zrndv_link *link = zrndv_peer_rail(&transfer->vc->peer, rail);

		if (link && (by == ZRNDV_SEGMENT_GET ? link->can_get : link->can_put) &&
		    zrndv_rkey_find(transfer, rail, link, NULL))
			return true;
	}
	return false;
}

/* SPDX-License-Identifier: BSD-2-Clause */
#include "nic/verbs/buffer.h"

#include <stdlib.h>

#include "base/copy.h"

static unsigned int device_access(unsigned int access, bool remote_keys)
{
	unsigned int flags = 0;

	if (access & (ZRNDV_LOCAL_GETS | ZRNDV_PEER_PUTS))
		flags |= IBV_ACCESS_LOCAL_WRITE;
	if (remote_keys && access & ZRNDV_PEER_GETS)
		flags |= IBV_ACCESS_REMOTE_READ;
	if (remote_keys && access & ZRNDV_PEER_PUTS)
		flags |= IBV_ACCESS_REMOTE_WRITE;
	return flags;
}

/* Puts an IOV at `*used` in the pack buffer. A run of them makes one piece. */
static int add_packed(struct zrndv_verbs_buffer *buffer, struct iovec iov, size_t *used)
{
	struct zrndv_verbs_port *port = buffer->link->port;
	char *at;

	if (!buffer->pack) {
		buffer->pack = zrndv_slot_get(&port->packs);
		port->event[buffer->pack ? ZRNDV_EV_PACKED : ZRNDV_EV_PACK_FAILED]++;
		if (!buffer->pack)
			return -FI_ENOMEM;
	}
	at = buffer->pack->bytes + *used;
	*used += iov.iov_len;
	if (buffer->access & (ZRNDV_LOCAL_PUTS | ZRNDV_PEER_GETS))
		memcpy(at, iov.iov_base, iov.iov_len);
	if (buffer->count && !buffer->reg[buffer->count - 1])
		buffer->piece[buffer->count - 1].len += iov.iov_len;
	else
		buffer->piece[buffer->count++] =
			(struct zrndv_piece){ (uintptr_t)at, iov.iov_len, buffer->pack->lkey, 0 };
	return 0;
}

static int add_registered(struct zrndv_verbs_buffer *buffer, struct iovec iov, unsigned int flags,
			  void **hint)
{
	struct zrndv_verbs_port *port = buffer->link->port;
	struct zrndv_reg *reg = iov.iov_len <= port->limits.max_mr_size ?
					zrndv_cache_get(&port->cache, iov, flags, hint) :
					NULL;

	if (!reg) {
		port->event[ZRNDV_EV_REG_FAILED]++;
		return -FI_ENOMEM;
	}
	buffer->reg[buffer->count] = reg;
	buffer->piece[buffer->count++] =
		(struct zrndv_piece){ (uintptr_t)iov.iov_base, iov.iov_len, reg->mr->lkey, 0 };
	return 0;
}

int zrndv_verbs_buffer_open(struct zrndv_verbs_link *link, const struct zrndv_span *span,
			    unsigned int access, bool remote_keys, struct zrndv_memh *buffer)
{
	struct zrndv_verbs_buffer *made = calloc(1, sizeof(*made));
	/* We would not know which bytes of a pack buffer the peer had put. */
	bool may_pack = span->count > 1 && !(access & ZRNDV_PEER_PUTS);
	/* UD stages a watched sink's bytes, so its device never touches the buffer. */
	size_t left = access & ZRNDV_WATCHED && !remote_keys ? 0 : span->len, packed = 0;
	int err = 0;

	if (!made)
		return -FI_ENOMEM;
	made->link = link;
	made->span = *span;
	made->access = access;
	for (size_t i = 0; left && !err; i++) {
		struct iovec iov = { span->iov[i].iov_base, zrndv_min(span->iov[i].iov_len, left) };

		left -= iov.iov_len;
		if (!iov.iov_len)
			continue;
		if (may_pack && iov.iov_len <= ZRNDV_PACK_IOV_MAX)
			err = add_packed(made, iov, &packed);
		else
			err = add_registered(made, iov, device_access(access, remote_keys),
					     buffer->region_slots[i]);
	}
	if (err)
		zrndv_verbs_buffer_close(made, true);
	else
		buffer->handle = made;
	return err;
}

void zrndv_verbs_buffer_close(struct zrndv_verbs_buffer *buffer, bool may_keep)
{
	for (size_t i = 0; i < buffer->count; i++)
		if (buffer->reg[i])
			zrndv_cache_put(buffer->reg[i], may_keep);
	zrndv_slot_put(&buffer->link->port->packs, buffer->pack);
	free(buffer);
}

int zrndv_verbs_buffer_sges(const struct zrndv_verbs_buffer *buffer, size_t offset, size_t *len,
			    struct ibv_sge *sge, int max)
{
	size_t left = *len;
	int count = 0;

	for (size_t i = 0; i < buffer->count && left && count < max; i++) {
		const struct zrndv_piece *piece = &buffer->piece[i];

		if (offset >= piece->len) {
			offset -= piece->len;
			continue;
		}
		sge[count] = (struct ibv_sge){ piece->address + offset,
					       zrndv_min(piece->len - offset, left), piece->key };
		left -= sge[count++].length;
		offset = 0;
	}
	*len -= left;
	return count;
}

void zrndv_verbs_buffer_unpack(const struct zrndv_verbs_buffer *buffer, size_t offset, size_t len)
{
	size_t start = 0;

	for (size_t i = 0; buffer->pack && i < buffer->count; start += buffer->piece[i++].len) {
		const struct zrndv_piece *piece = &buffer->piece[i];
		size_t from = zrndv_max(start, offset);
		size_t to = zrndv_min(start + piece->len, offset + len);
		size_t in_pack = piece->address - (uintptr_t)buffer->pack->bytes + from - start;

		if (!buffer->reg[i] && from < to)
			zrndv_copy_out_once(&(struct zrndv_span){ buffer->span.iov,
								  buffer->span.count, from,
								  to - from },
					    buffer->pack->bytes + in_pack);
	}
}

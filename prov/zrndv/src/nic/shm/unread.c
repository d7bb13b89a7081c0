/* SPDX-License-Identifier: BSD-2-Clause */
#include "nic/shm/unread.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/state.h"

bool zrndv_shm_possible(void)
{
	int fd = ZRNDV_FD_OPEN(memfd_create("zrndv-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int err = fd == -EPERM || fd == -EACCES || fd == -ENOSYS ? -fd : 0;
	struct rlimit limit;

	zrndv_fd_close(&fd);
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof(struct zrndv_home))
		err = EFBIG;
	if (err)
		zrndv_warn("cannot make shared memory: %s", fi_strerror(err));
	return !err;
}

int zrndv_shm_take_back(struct zrndv_link *base, zrndv_frame_fn *pass, struct zrndv_link *to)
{
	struct zrndv_shm_link *link = zrndv_shm_link_of(base);
	struct zrndv_home *home = zrndv_shm_of(base->nic)->home;
	int err = 0;

	if (atomic_load(&link->tx->notice) != ZRNDV_NOTICE_UNSET)
		return 0;
	/* The peer has had the ring's descriptor, so even our own marks are checked. */
	if (link->head - ZRNDV_RING_START > ZRNDV_RING_LINES)
		return -EPROTO;
	for (uint32_t at = ZRNDV_RING_START; !err && at < link->head;) {
		struct zrndv_line *line = zrndv_ring_line(link->tx, at);
		union zrndv_mark mark = { .word = atomic_load(&line->mark) };
		bool in_ring = mark.place == ZRNDV_NO_PLACE;
		const char *header = (const char *)line + sizeof(mark);

		if (mark.stamp != (uint16_t)at || !zrndv_header_len_is_valid(mark.header_len) ||
		    mark.len > (in_ring ? ZRNDV_WHOLE_MAX : zrndv_place_room(mark.place)))
			return -EPROTO;
		err = pass(to, header, mark.header_len,
			   in_ring ? header + mark.header_len :
				     zrndv_home_place(home, mark.place % ZRNDV_PLACES),
			   mark.len);
		at += zrndv_ring_lines((size_t)mark.header_len + (in_ring ? mark.len : 0));
	}
	/* We have been the ring's reader, and the pool takes its chunks back as usual. */
	atomic_store(&link->tx->tail, link->head);
	return err;
}

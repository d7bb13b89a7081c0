/* SPDX-License-Identifier: BSD-2-Clause */
/* What a bulk rail may carry, and which stripe a receipt counts for. */
#include "cm/confirm.h"
#include "pair.h"
#include "proto/stripes.h"
#include "proto/wire.h"

TestSuite(rail_frames, .fini = pair_close, .init = rig_watchdog);

static struct fake_link *open_with_rail(void)
{
	pair_open(FAKE_STREAM, (struct node_plan){ 0 });
	return fake_add_rail(near, far, FAKE_STREAM);
}

/* Each frame is one that rail 0 takes. */
Test(rail_frames, other_than_stripes_end_the_connection)
{
	static const struct {
		uint8_t opcode;
		size_t header_len, len;
	} frames[] = { { ZRNDV_FRAME_SEND, sizeof(struct zrndv_wire_send), 8 },
		       { ZRNDV_FRAME_ACK, sizeof(struct zrndv_header), 0 },
		       { ZRNDV_FRAME_EAGER, sizeof(struct zrndv_header), 0 },
		       { ZRNDV_FRAME_FIN, sizeof(struct zrndv_wire_fin), 0 },
		       { ZRNDV_FRAME_DATA, sizeof(struct zrndv_wire_data), 8 } };

	for (size_t i = 0; i < 2 * ZRNDV_COUNT(frames); i++) {
		struct fake_link *rail = open_with_rail();
		uint8_t header[ZRNDV_HEADER_MAX] = { frames[i / 2].opcode };
		bool bulk = i % 2;

		fake_frame_add(bulk ? rail : fake_link(near, far), header, frames[i / 2].header_len,
			       frames[i / 2].len);
		pair_rest();
		cr_assert_eq(node_event(near, ZRNDV_EV_PEER_LOST), bulk, "case %zu", i);
		cr_assert_eq(node_event(near, ZRNDV_EV_UNEXPECTED), !i, "case %zu", i);
		pair_close();
	}
}

Test(rail_frames, include_no_confirmation)
{
	struct zrndv_link *rail = &open_with_rail()->link;
	const struct zrndv_peer *peer = rail->owner;
	const uint64_t confirm[] = { 16, peer->cm->id, peer->resync.stream.number };

	cr_assert_eq(zrndv_confirm_on_control(peer->bootstrap, confirm, sizeof(confirm)), 0);
	cr_assert_eq(zrndv_confirm_on_control(rail, confirm, sizeof(confirm)), -EPROTO);
}

/*
 * A stripe has come by rail 1, which has then failed. Before the receipt is back, a longer stripe
 * with the same end has been given to rail 2. If that fails too, its bytes must go again.
 */
Test(rail_frames, a_late_receipt_counts_for_no_other_rail)
{
	struct zrndv_wire_data data = { { ZRNDV_FRAME_DATA, ZRNDV_WANT_RECEIPT, 0, 0 }, 77, 8 };
	struct fake_link *first = open_with_rail();
	struct fake_link *second = fake_add_rail(near, far, FAKE_STREAM);
	struct zrndv_stripes *stripes = zrndv_stripes_of(zrndv_vc_of(first->link.owner));
	struct zrndv_stripe_queue *queue = &stripes->queue[2];

	*zrndv_stripe_at(queue, queue->count++) =
		(struct zrndv_stripe){ .peer_id = data.id, .from = 0, .to = 16 };
	stripes->pushing[2].backlog = 16;
	fake_frame_add(first->other, &data, sizeof(data), 8);
	pair_rest();
	cr_assert_eq(queue->count, 1);
	data.offset = 0;
	fake_frame_add(second->other, &data, sizeof(data), 16);
	pair_rest();
	cr_assert_eq(queue->count, 0);
}

Test(rail_frames, a_receipt_for_no_rail_ends_the_connection)
{
	struct zrndv_wire_data receipt = { { ZRNDV_FRAME_RECEIPT, 0, ZRNDV_RAILS_MAX, 0 }, 77, 8 };

	open_with_rail();
	fake_frame_add(fake_link(near, far), &receipt, sizeof(receipt), 0);
	pair_rest();
	cr_assert_eq(node_event(near, ZRNDV_EV_PEER_LOST), 1);
}

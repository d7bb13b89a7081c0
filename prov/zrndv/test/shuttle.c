/* SPDX-License-Identifier: BSD-2-Clause */
/* Who holds which shuttle (nic/shm/shuttle.c), as the two sides of a link pass them about. */
#include "nic/shm/shuttle.h"

#include <criterion/criterion.h>

/* Sends one shuttle, and returns the receiver's number for it. */
static unsigned int pass(struct zrndv_shuttles *from, struct zrndv_shuttles *to, bool own_too)
{
	unsigned int number = zrndv_shuttles_take(from, own_too);

	if (number == ZRNDV_NO_SHUTTLE)
		return number;
	number = zrndv_shuttles_from_peer(to, number);
	cr_assert_neq(number, ZRNDV_NO_SHUTTLE);
	zrndv_shuttles_put(to, number);
	return number;
}

Test(shuttle, each_is_held_by_exactly_one_side)
{
	struct zrndv_shuttles side[2] = { 0 };
	unsigned int seed = 1;

	zrndv_shuttles_launch(&side[0]);
	zrndv_shuttles_launch(&side[1]);
	for (int i = 0; i < 100000; i++) {
		int from = rand_r(&seed) % 2;

		pass(&side[from], &side[!from], rand_r(&seed) % 2);
		cr_assert_eq(side[0].count + side[1].count, 2 * ZRNDV_SHUTTLES);
		cr_assert_eq(side[0].held,
			     ~(side[1].held << ZRNDV_SHUTTLES | side[1].held >> ZRNDV_SHUTTLES) &
				     ((1U << ZRNDV_NO_SHUTTLE) - 1));
	}
}

Test(shuttle, the_one_read_last_goes_back_first_even_if_ours_are_not_in_use)
{
	struct zrndv_shuttles a = { 0 }, b = { 0 };
	unsigned int last;

	zrndv_shuttles_launch(&a);
	cr_assert_eq(pass(&a, &b, false), ZRNDV_NO_SHUTTLE);
	pass(&a, &b, true);
	last = pass(&a, &b, true);
	zrndv_shuttles_launch(&b);
	cr_assert_eq(zrndv_shuttles_take(&b, false), last);
}

Test(shuttle, a_peer_may_name_only_one_that_it_holds)
{
	struct zrndv_shuttles ours = { 0 };

	/* One of ours that has no pages yet, and one that does not exist. */
	cr_expect_eq(zrndv_shuttles_from_peer(&ours, ZRNDV_SHUTTLES), ZRNDV_NO_SHUTTLE);
	cr_expect_eq(zrndv_shuttles_from_peer(&ours, 2 * ZRNDV_SHUTTLES), ZRNDV_NO_SHUTTLE);
	/* One of ours that we have not sent, and one of its own that it has sent already. */
	zrndv_shuttles_launch(&ours);
	cr_expect_eq(zrndv_shuttles_from_peer(&ours, ZRNDV_SHUTTLES), ZRNDV_NO_SHUTTLE);
	zrndv_shuttles_put(&ours, zrndv_shuttles_from_peer(&ours, 3));
	cr_expect_eq(zrndv_shuttles_from_peer(&ours, 3), ZRNDV_NO_SHUTTLE);
}

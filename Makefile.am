ACLOCAL_AMFLAGS = -I m4
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS)
AM_CFLAGS = -std=gnu11 -Wall -pthread

# Each folder's Makefile.include adds to these.
bin_PROGRAMS =
bin_SCRIPTS =
check_PROGRAMS =
check_LTLIBRARIES =
noinst_LTLIBRARIES =
CLEANFILES =
EXTRA_DIST = LICENSE
TESTS =

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_zrndv.h

include prov/zrndv/Makefile.include
include prov/zrndv/test/Makefile.include
include fabtests/Makefile.include
include util/Makefile.include
include man/Makefile.include
include contrib/Makefile.include

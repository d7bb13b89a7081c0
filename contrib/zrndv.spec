Name:           zrndv
Version:        0.1.0
Release:        1%{?dist}
Summary:        Libfabric provider for shared memory, TCP and verbs in one endpoint
License:        BSD-2-Clause
Source:         %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64 ppc64le riscv64

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  pkgconfig(libfabric) >= 1.17
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(libnl-route-3.0)
BuildRequires:  uthash-devel

%description
zrndv gives a libfabric program one reliable datagram endpoint that takes the
best path to each peer. MPICH and Open MPI run on it.

This package holds the plug-in, its tools, its header and its manual. Set
FI_PROVIDER=zrndv to use it.

%prep
%setup -q

%build
%configure
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete

%files
%license LICENSE
%doc README.md
%{_bindir}/zrndv_*
%{_includedir}/rdma/fi_ext_zrndv.h
%dir %{_libdir}/libfabric
%{_libdir}/libfabric/libzrndv-fi.so
%dir %{_datadir}/modulefiles
%{_datadir}/modulefiles/zrndv
%{_mandir}/man1/zrndv_*.1*
%{_mandir}/man7/*zrndv*.7*

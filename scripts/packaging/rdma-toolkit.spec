# Cargo has stripped the tools already.
%global debug_package %{nil}

Name:           rdma-toolkit
Version:        @VERSION@
Release:        1%{?dist}
Summary:        Measure and diagnose RDMA devices and fabrics
# The project's own licence, and then those of the crates in NOTICES.
License:        (MIT OR Apache-2.0) AND MIT AND BSD-3-Clause AND (Unlicense OR MIT)
Packager:       @MAINTAINER@
Source0:        %{name}-%{version}.tar.xz

BuildRequires:  cargo
BuildRequires:  clang-devel
BuildRequires:  gcc
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  rust >= @RUST@
# Fedora, Red Hat and SUSE all bring the providers with this package.
Requires:       libibverbs
Requires:       /usr/bin/awk

%description
Small tools for InfiniBand, RoCE and iWARP. They measure bandwidth and latency,
check that a device keeps the verbs contract, and find the bad port in a
cluster. Every wait has a deadline, and a failure names its cause.

The package installs beside perftest. To have scripts that call perftest run
these tools instead, put %{_prefix}/lib/%{name}/perftest on PATH.

%prep
%setup -q

%build
scripts/packaging/build

%install
PREFIX=%{_prefix} DESTDIR=%{buildroot} scripts/install

%files
%license LICENSE-APACHE LICENSE-MIT NOTICES
%doc *.md
%{_bindir}/rdma-*
%{_prefix}/lib/%{name}
%{_datadir}/%{name}
%{_datadir}/bash-completion/completions/rdma-*
%{_datadir}/fish/vendor_completions.d/rdma-*.fish
%{_datadir}/zsh/site-functions/_%{name}
%{_mandir}/man*/rdma-*

%changelog
* @RPM_DATE@ @MAINTAINER@ - @VERSION@-1
- Package version @VERSION@.

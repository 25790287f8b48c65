create table orders (id integer primary key, email text not null, status text not null);
insert into orders values (7, 'buyer@example.org', 'paid'), (8, 'other@example.org', 'unpaid');

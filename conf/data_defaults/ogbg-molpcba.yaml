defaults: [ogbg-molhiv]
